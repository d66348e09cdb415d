"""True nearest neighbours of vectors. docs/neighbours.md explains the method.

A row's *cost* for a query is what orders the hits, lowest first: the squared Euclidean distance,
1 minus the cosine, or minus the inner product.
"""
