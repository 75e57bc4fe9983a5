plugin: edgectl
