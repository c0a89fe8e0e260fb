from tfssd.cli import main

main()
