"""What the tests are run on: tiny models, made-up stores and loopback servers."""
