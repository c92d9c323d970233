"""What `method="auto"` finds by held-out score: bounds, transforms, regimes and garbage runs."""
