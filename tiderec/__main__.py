from tiderec.cli import main

main()
