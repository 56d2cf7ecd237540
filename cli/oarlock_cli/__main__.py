from oarlock_cli import main

main(prog_name="oarlock")
