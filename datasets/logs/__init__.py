"""The stages that convert a parsed transaction table into a `PurchaseLog`. `datasets.reader` runs the stages."""
