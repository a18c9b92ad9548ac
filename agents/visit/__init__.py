"""The visit kernel, its steps from the purchase plan to payment, and the executor that runs it on threads."""
