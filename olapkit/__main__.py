from olapkit.cli import main

main()
