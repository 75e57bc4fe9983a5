package store

import "context"

// Revise offers each row of a table to edit, and stores those that it changes. It is for a store that is not being served.
func Revise[T any](ctx context.Context, s *Store, name string, edit func(*T) (key string, changed bool)) error {
	table, err := OpenTable[T](ctx, s, name)
	if err != nil {
		return err
	}
	rows, err := table.Rows(ctx)
	for i := 0; err == nil && i < len(rows); i++ {
		if key, changed := edit(rows[i].Value); changed {
			_, err = table.Put(key, rows[i].Value, rows[i].Revision)
		}
	}
	return err
}

// Clear removes each row of a table. It is for a store that is not being served.
func Clear(ctx context.Context, s *Store, name string) error {
	table, err := OpenTable[struct{}](ctx, s, name)
	if err != nil {
		return err
	}
	rows, err := table.Rows(ctx)
	for i := 0; err == nil && i < len(rows); i++ {
		err = table.Delete(rows[i].Revision)
	}
	return err
}
