from sparkwide.cli import main

main()
