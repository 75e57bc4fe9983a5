package wire

// MaxRevocations is how many revocations one frame may have.
const MaxRevocations = 1000

// Revocation is the relay's signed word that a key was shut out. It does not tell whose.
type Revocation struct {
	// Serial counts the fleet's revocations. A relay that was restored may give one out again.
	Serial    uint64
	Admission [32]byte
	Signature [64]byte
}

// Fields implements Value.
func (r *Revocation) Fields(c *Codec) {
	c.Uint(&r.Serial)
	c.Array(r.Admission[:])
	c.Array(r.Signature[:])
}

// Witness sums up the revocations that a bot keeps. It sends one on each new link, and in answer to each Revocations.
type Witness struct {
	Last   uint64
	Digest [16]byte
}

// Kind implements Frame.
func (*Witness) Kind() Kind { return kindWitness }

// Fields implements Frame.
func (f *Witness) Fields(c *Codec) {
	c.Uint(&f.Last)
	c.Array(f.Digest[:])
}

// Revocations are for a bot to keep, or are a bot's answer to AskRevocations.
type Revocations struct{ Items []Revocation }

// Kind implements Frame.
func (*Revocations) Kind() Kind { return kindRevocations }

// Fields implements Frame.
func (f *Revocations) Fields(c *Codec) {
	List(c, &f.Items, MaxRevocations, func(c *Codec, item *Revocation) { item.Fields(c) })
}

// AskRevocations asks a bot to hand back the next of those that it keeps after a serial.
type AskRevocations struct{ After uint64 }

// Kind implements Frame.
func (*AskRevocations) Kind() Kind { return kindAskRevocations }

// Fields implements Frame.
func (f *AskRevocations) Fields(c *Codec) { c.Uint(&f.After) }

// A bot keeps the relay's word that it belongs as the document AdmissionDocument. When a relay that has lost
// some of its store no longer knows the bot's key, the bot posts that to ReturnPath. The answer is always a problem.
const (
	AdmissionDocument = "admission"
	ReturnPath        = "/v1/link/return"
)
