from fastnn.cli import main

main()
