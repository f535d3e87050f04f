"""CPU, memory, throttling and restarts of the components of KFP, the use of their nodes, and the queue of Argo."""
