"""Next-basket recommenders, which predict purchases from recent click, collect, cart and buy events."""
