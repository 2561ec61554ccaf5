"""These characters, from Unicode's private use area, stand in a word for what a line's text does not show."""

import re

EXPANDED = "\ue000"  # stands for whatever only the shell knew
# It follows `EXPANDED` for an unquoted variable that the line never set, which may hold flags as well as operands.
UNSET = "\ue001"
INLINED = "\ue002"  # opens a here-document or a here-string that was rewritten as the name of a file
# It stands for the contents of a file. Like a script that a line starts, a file that it feeds to a program is not read.
FILE_CONTENTS = f"{EXPANDED}\ue003"
ORIGIN = "\ue004"  # stands for the folder where the line started, which is absolute though its name is unknown
NAME = f"{EXPANDED}\ue005"  # stands for an unknown name, which has no slash and is not empty
FROM_NETWORK = f"{EXPANDED}\ue006"  # stands for what another machine sends over a bare connection
MARKS = re.compile("[\ue001-\ue006]")  # matches each of them but `EXPANDED`

# The parsers of Python and SQL would refuse `EXPANDED`, so they are given this identifier in its place.
EXPANDED_AS_IDENTIFIER = "only_the_shell_knew"
