"""Concepts: named sets of labels that are stored in a collection, and what is derived from them.

The logic is written once, as coroutines over a `backend.Backend`, and imports no event loop. The Kafka client
and the application await them. For an `Index` they never suspend, and `blocking` runs them to completion.

Nothing is cached: every result is a function of the stored records and the collection's rows.
"""
