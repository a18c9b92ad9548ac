"""The multimodal variational autoencoder: its layers, input batches and training loop."""
