"""The backend of `torch.compile`. A graph enters in backend.py."""
