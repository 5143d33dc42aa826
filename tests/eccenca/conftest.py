from real.oxigraph import oxigraph, oxigraph_server  # noqa: F401
