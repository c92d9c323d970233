"""What `method="auto"` finds by held-out score. Start with `search`, which sets the order.

`trials` fits and scores a candidate, and `pilot` tells cheaply which are worth that. The other
modules each propose one kind: `bounds`, `links` with `censoring`, `regimes` with `splits`,
`small_cells`, `joint` and `garbage`. `stated` reads what the user has fixed.
"""
