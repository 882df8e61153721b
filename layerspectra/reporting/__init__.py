"""Tables and figures of results, shared by notebooks, the command line, the dashboard and the exports."""
