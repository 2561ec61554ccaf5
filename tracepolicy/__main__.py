from tracepolicy.cli import main

main(prog_name="tracepolicy")
