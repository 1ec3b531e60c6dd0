"""The path of a sample, from its source to the outputs.

    source -> pump -> local_model -> router -> decider -+-> accept -----------+-> delivery
                                                  ^     +-> link -> server -+ |
                                                  +--- label and cost ------+-+

The decider holds all that is learned and does no I/O. The router moves samples and answers between
it and the link. Delivery writes results outside the decider's lock. Upkeep paces and saves.
"""
