"""The experiments of Manoj and Blum on MNIST. Every fitted network is cached, so each command resumes."""
