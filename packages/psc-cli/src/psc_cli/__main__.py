from psc_cli.main import main

main()
