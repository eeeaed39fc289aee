from traces_client.main import main

main()
