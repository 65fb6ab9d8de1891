"""The command line and the web page. Imports run one way: cli, web, services, collection."""
