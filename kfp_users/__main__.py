from kfp_users.cli import main

main()
