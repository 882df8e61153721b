"""HTTP handlers. They only translate between HTTP and the services or the store."""
