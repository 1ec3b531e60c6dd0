"""The path of a sample, from its source to the outputs.

    source -> pump -> gate -> local_model -> decider -+-> accept -----------+-> delivery
                                                ^     +-> link -> server -+ |
                                                +--- label and cost ------+-+

The decider holds all that is learned and does no I/O. The router moves samples and answers between
it and the link. Delivery writes outside the decider's lock. Upkeep paces and saves,
and the lookout raises alerts.
"""
