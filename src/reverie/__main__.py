from reverie.cli.main import main

main()
