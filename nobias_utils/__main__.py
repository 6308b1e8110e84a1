from nobias_utils.cli import main

main()
