"""The leak audit: a study must not change when what came later is taken away."""
