from apt_plugin.cli import main

main()
