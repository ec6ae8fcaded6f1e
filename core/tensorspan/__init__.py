"""tensorspan."""
