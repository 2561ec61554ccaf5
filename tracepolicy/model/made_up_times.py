"""Records of a format with no times get made-up ones, which only keep their order.

They all lie on 2 January 1970, so that whatever holds nothing but a time can still tell that it is not a real one.
"""

_DAY = 86_400 * 10**9

MADE_UP_TIMES = range(_DAY, 2 * _DAY)  # in nanoseconds since 1970
