package step

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
)

var (
	extensions = map[format.Format]string{job.Parquet: ".parquet", format.CSV: ".csv", format.JSON: ".jsonl"}
	// appended matches the files that steps add to a folder. No other file is ever removed.
	appended = regexp.MustCompile(`^part-\d{8}T\d{6}-[a-z2-9]{16}-[a-z0-9_-]+\.\w+$`)
)

// fileSink writes one file, which appears at the commit. In a folder that is appended to, it is
// named after the task. Otherwise it replaces the dataset's file, with any old rows that stay.
type fileSink struct {
	*files
	ctx  context.Context
	task *job.Task
	name string
	// superseded are removed after the commit.
	superseded []string
	// old, if set, has the rows to carry over. They and the new ones are fitted to out.
	old job.Source
	out *table.Batch
	// keys are hashes of those that have been written, and key has their columns.
	keys map[[16]byte]struct{}
	key  []int
	// receipt, if set, is stored before the commit.
	receipt string

	draft   objects.Draft
	encoder encoder
}

func (f *files) sink(ctx context.Context, t *job.Task, columns []table.Column) (job.Sink, error) {
	s := &fileSink{files: f, ctx: ctx, task: t, name: "data" + extensions[f.Format]}
	if f.OneFile() {
		s.name = path.Base(f.Path)
	} else if t.Mode == job.Append {
		s.name = fmt.Sprintf("part-%s-%s-%s%s", t.Started.UTC().Format("20060102T150405"), t.Run, t.Name, extensions[f.Format])
	}
	done, err := s.begin(columns)
	if err != nil || done {
		s.Discard()
		return job.Done{}, err
	}
	return s, nil
}

func (s *fileSink) begin(columns []table.Column) (done bool, err error) {
	_ = s.store.Tidy(s.ctx, s.name) // what is left does no harm
	var had []string
	if !s.task.Shares() {
		had, done, err = s.survey()
		if done || err != nil {
			return done, err
		}
	}
	if s.task.Mode != job.Replace && len(had) > 0 {
		if s.old, err = s.read(s.ctx, had); err != nil {
			return false, err
		} else if columns, err = unite(s.old.Columns(), written(columns, s.Format), s.Format); err != nil {
			return false, err
		}
	}
	s.out, s.keys = table.NewBatch(written(columns, s.Format)), map[[16]byte]struct{}{}
	if len(columns) > 0 {
		for _, name := range s.task.Key {
			i := slices.Index(names(columns), name)
			if i < 0 {
				i = slices.Index(names(columns), "_"+name)
			}
			s.key = append(s.key, i)
			if i < 0 {
				return false, noColumn("key", name, names(columns))
			}
		}
	}
	if s.draft, err = s.store.Create(s.ctx, s.name); err != nil {
		return false, err
	}
	s.encoder = newEncoder(s.draft, columns, s.Options)
	if s.task.Mode == job.Append && s.old != nil {
		err = s.old.Each(s.ctx, s.carry)
	}
	return false, err
}

// survey returns the files whose place this one takes, and whether an earlier attempt has appended these rows.
func (s *fileSink) survey() (had []string, done bool, err error) {
	if had, err = s.list(s.ctx); err != nil {
		return nil, false, err
	} else if !s.OneFile() {
		if i := slices.IndexFunc(had, func(name string) bool { return name != s.name && !appended.MatchString(name) }); i >= 0 {
			return nil, false, fleet.Conflict("the folder has %s, which no step wrote", fleet.PrintableLine(had[i])).WithHint("move it, or give the dataset a folder of its own")
		}
		s.superseded = slices.DeleteFunc(slices.Clone(had), func(name string) bool { return name == s.name })
		return had, false, nil
	}
	size := int64(-1)
	if object, err := s.store.Open(s.ctx, s.name); errors.Is(err, fs.ErrNotExist) {
		had = nil
	} else if err != nil {
		return nil, false, err
	} else {
		size, _ = object.Size(), object.Close()
	}
	if s.task.Mode != job.Append {
		return had, false, nil
	}
	// A receipt of this task with another size means that the file has been replaced since.
	task := fmt.Sprintf("%s %s ", s.task.Run, s.task.Name)
	s.receipt = fmt.Sprintln(task + fmt.Sprint(size))
	last, err := objects.Read(s.ctx, s.store, s.receiptName(), 200)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return had, len(last) > len(task) && string(last[:len(task)]) == task && string(last) != s.receipt, err
}

func (s *fileSink) receiptName() string { return "." + s.name + ".appended" }

func (s *fileSink) Write(b *table.Batch) error {
	if s.old == nil && s.key == nil {
		return s.encoder.write(b)
	}
	return s.fit(b, false)
}

func (s *fileSink) carry(b *table.Batch) error { return cmp.Or(s.ctx.Err(), s.fit(b, true)) }

// fit writes rows as the file's columns. Old ones whose key has been written are left out.
func (s *fileSink) fit(b *table.Batch, old bool) error {
	var has []table.Column
	for i := range b.Vectors {
		has = append(has, b.Vectors[i].Column)
	}
	from, named := make([]int, len(s.out.Vectors)), names(written(has, s.Format))
	for i := range from {
		from[i] = slices.Index(named, s.out.Vectors[i].Name)
	}
	s.out.Reset()
	for _, row := range b.All() {
		if fresh, err := s.claim(has, from, row); err != nil {
			return err
		} else if !fresh && old {
			continue
		} else if !fresh {
			return fleet.Invalid("two rows have the same key").WithHint("add a column to the key")
		}
		for i, at := range from {
			switch v := &s.out.Vectors[i]; {
			case at < 0 || !row[at].Valid:
				v.AddNull()
			case has[at].Type == v.Type:
				v.Add(row[at])
			case v.Type == table.Float && has[at].Type == table.Decimal:
				if err := v.AddDecimalAsFloat(row[at].Bytes); err != nil {
					return fmt.Errorf("the column %q: %w", fleet.Clip(v.Name, 80), err)
				}
			case v.Type == table.Float && max(row[at].Number, -row[at].Number) > table.MaxExact:
				return fleet.Invalid("the column %q has fractions, and an integer too large to stand among them", fleet.Clip(v.Name, 80))
			case v.Type == table.Float:
				v.AddFloat(float64(row[at].Number))
			case v.Type == table.JSON:
				v.AddAppended(has[at].Type.AppendJSON(v.Data, row[at]))
			default:
				v.AddAppended(has[at].Type.AppendText(v.Data, row[at]))
			}
		}
		s.out.Rows++
	}
	return s.encoder.write(s.out)
}

// claim reports whether a row's key is new, as it is when there is no key.
func (s *fileSink) claim(has []table.Column, from []int, row []table.Value) (bool, error) {
	if s.key == nil {
		return true, nil
	}
	text := make([]byte, 0, 128)
	for _, i := range s.key {
		if from[i] < 0 || !row[from[i]].Valid {
			return false, fleet.Invalid("a row has no value for the key %q", fleet.Clip(s.out.Vectors[i].Name, 80))
		}
		text = has[from[i]].Type.AppendText(text, row[from[i]])
		text = binary.BigEndian.AppendUint32(text, uint32(len(text)))
	}
	sum, before := sha256.Sum256(text), len(s.keys)
	s.keys[[16]byte(sum[:])] = struct{}{}
	if len(s.keys) > fleet.MaxUpsertKeys {
		return false, fleet.Invalid("an upsert into files takes up to %d rows", fleet.MaxUpsertKeys).WithHint("use a table")
	}
	return len(s.keys) > before, nil
}

func (s *fileSink) Commit() (err error) {
	if s.task.Mode == job.Upsert && s.old != nil {
		err = s.old.Each(s.ctx, s.carry)
	}
	if err == nil {
		err = s.encoder.close()
	}
	if err == nil && s.receipt != "" {
		err = objects.Write(s.ctx, s.store, s.receiptName(), []byte(s.receipt))
	}
	if err == nil {
		err = s.draft.Commit()
	}
	for i := 0; err == nil && i < len(s.superseded); i++ {
		err = s.store.Remove(s.ctx, s.superseded[i])
	}
	return err
}

func (s *fileSink) Discard() {
	if s.draft != nil {
		s.encoder.abandon()
		s.draft.Discard()
	}
	_ = s.close()
}
