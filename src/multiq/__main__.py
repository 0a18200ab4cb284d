from multiq.cli import main

main()
