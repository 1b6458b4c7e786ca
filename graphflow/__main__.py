from graphflow.apps.cli import main

main()
