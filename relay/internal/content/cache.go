package content

import (
	"sync"

	"golang.org/x/sync/singleflight"
)

// cache holds values that never change, up to a size. The oldest give way.
type cache[V any] struct {
	limit   int
	sizeOf  func(V) int
	loading singleflight.Group

	mu     sync.Mutex
	values map[string]V
	order  []string
	size   int
}

// keyCost keeps small values from being held in any number.
const keyCost = 256

func newCache[V any](limit int, sizeOf func(V) int) *cache[V] {
	return &cache[V]{limit: limit, sizeOf: sizeOf, values: map[string]V{}}
}

// get returns the value of a key. Those who ask for a missing one at the same time share one load.
func (c *cache[V]) get(key string, load func() (V, error)) (V, error) {
	value, err, _ := c.loading.Do(key, func() (any, error) {
		c.mu.Lock()
		value, isHeld := c.values[key]
		c.mu.Unlock()
		if isHeld {
			return value, nil
		}
		value, err := load()
		if err == nil {
			c.add(key, value)
		}
		return value, err
	})
	return value.(V), err
}

func (c *cache[V]) add(key string, value V) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.values[key] = value
	c.order = append(c.order, key)
	c.size += c.sizeOf(value) + keyCost
	for c.size > c.limit {
		c.size -= c.sizeOf(c.values[c.order[0]]) + keyCost
		delete(c.values, c.order[0])
		c.order = c.order[1:]
	}
}

// empty gives the memory back.
func (c *cache[V]) empty() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.values, c.order, c.size = map[string]V{}, nil, 0
}
