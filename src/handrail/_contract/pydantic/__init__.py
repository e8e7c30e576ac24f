"""Python types as contracts, by way of Pydantic."""
