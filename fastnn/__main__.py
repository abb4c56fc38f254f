from fastnn.cli.command import main

main()
