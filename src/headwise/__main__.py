from headwise.cli.app import main

main()
