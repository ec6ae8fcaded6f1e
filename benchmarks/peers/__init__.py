"""The workloads' functions in other frameworks, each written as its users would write them."""
