from traces_daemon.main import main

main()
