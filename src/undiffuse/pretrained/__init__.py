"""Loading published diffusers checkpoints, from a folder or from the Hugging Face Hub."""
