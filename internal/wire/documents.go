package wire

// MaxDocument is the size of the largest document, and of what a bot says about one.
// Anything larger is fetched on a request of its own, by a name that a document gives.
const MaxDocument = 1 << 20

// UnknownRevision is what a bot with no copy of a document holds. It is that of no value, so a relay always sends the document.
const UnknownRevision = "unknown"

// Document gives a bot the present value of something that the relay keeps for it.
type Document struct {
	Name string
	// Revision is the hash of Data, or empty if there is no such document for this bot.
	Revision string
	Data     []byte
}

// Kind implements Frame.
func (*Document) Kind() Kind { return kindDocument }

// Fields implements Frame.
func (f *Document) Fields(c *Codec) {
	c.String(&f.Name)
	c.String(&f.Revision)
	c.Bytes(&f.Data)
}

// Holding says which revision of a document a bot has, and how it is getting on
// with it. A bot is sent only the documents that it has named on its link.
type Holding struct {
	Name, Revision string
	Status         []byte
}

// Kind implements Frame.
func (*Holding) Kind() Kind { return kindHolding }

// Fields implements Frame.
func (f *Holding) Fields(c *Codec) {
	c.String(&f.Name)
	c.String(&f.Revision)
	c.Bytes(&f.Status)
}
