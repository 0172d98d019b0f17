from hil.runner.cli import main

main()
