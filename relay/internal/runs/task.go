package runs

import (
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/hub"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// task is the part of a job that is needed only while something can still happen to it.
type task struct {
	run   *run
	index int // in run.jobs
	bot   *botState
	// scheduled is true while the task is in Service.scheduled.
	scheduled bool
	// writing is true while one of its steps is on its way to the disk. It takes no other until then.
	writing    bool
	holdsPlace bool // in the run's batch
	// inLine is true while it is in run.waitingForPlace or in bot.waitingToSend.
	inLine bool
	timer  *time.Timer

	// cameInTime is true once its bot has been found linked within the queue time, so that it may wait its turn past that.
	cameInTime bool
	// pingedLink has been asked to show that it is alive, and confirmedLink has done so.
	pingedLink, confirmedLink *hub.Link

	// store is the bot's store to which the task was dispatched, and dispatched is when.
	store      uint64
	dispatched time.Time
	// unbelieved is the run's, if the task was dispatched before this start. Its deadline may have passed by so much more.
	unbelieved time.Duration
	// link is the last on which it was sent or asked about, and cancelLink the last on which it was cancelled.
	link, cancelLink *hub.Link
	// argBytesSent is its share of bot.argBytesSent.
	argBytesSent int
	// pendingResult is a result that came while another step was being written.
	pendingResult *wire.Result
}

// jobLocked returns the job that the task belongs to.
func (t *task) jobLocked() *job { return &t.run.jobs[t.index] }

// canAdvanceLocked reports whether the task has not been released, and does not wait for the disk.
func (t *task) canAdvanceLocked() bool { return !t.writing && t.jobLocked().task == t }

func (t *task) stopTimerLocked() {
	if t.timer != nil {
		t.timer.Stop()
	}
}

// botState is one bot's share of the work.
type botState struct {
	bot   *registry.Bot
	link  *hub.Link // nil while the bot is away
	tasks map[fleet.RunID]*task
	// queue holds the queued runs that have yet to start, in the order sent.
	queue []*task
	// lastFromQueue is the queued run that started last, until it ends.
	lastFromQueue *task
	// changing are the queued runs that change things and may be running, those whose status is unknown among them.
	changing []*task
	// argBytesSent is the size of the arguments that were sent on link and have no result yet.
	// The tasks of waitingToSend wait for it to fall.
	argBytesSent  int
	waitingToSend []*task
}

func newBotState(bot *registry.Bot) *botState {
	return &botState{bot: bot, tasks: map[fleet.RunID]*task{}}
}

func (s *Service) botStateLocked(bot *registry.Bot) *botState {
	b := s.bots[bot]
	if b == nil {
		b = newBotState(bot)
		s.bots[bot] = b
	}
	return b
}

// addTaskLocked gives a job its task, or completes the one that the replay left it.
func (s *Service) addTaskLocked(r *run, index int, bot *registry.Bot) {
	j := &r.jobs[index]
	if j.task == nil {
		j.task = &task{}
	}
	t := j.task
	t.run = r
	t.index = index
	if bot.State().Removed {
		t.bot = newBotState(bot) // nothing would ever take it out of s.bots
	} else {
		t.bot = s.botStateLocked(bot)
	}
	t.bot.tasks[r.ID] = t
	r.tasks++
	if !j.status.Ended() {
		r.openJobs++
		s.addLoadLocked(r, load{tasks: 1})
	}
	if j.status == fleet.Running {
		t.takePlaceLocked()
	}
	if !t.dispatched.IsZero() {
		t.unbelieved = r.unbelieved
		t.beginChangeLocked()
	}
	if j.status == fleet.Queued && r.Queue > 0 {
		t.bot.queue = append(t.bot.queue, t)
	}
	s.scheduleLocked(t)
}

// releaseLocked drops a task to which nothing more can happen.
func (s *Service) releaseLocked(t *task) {
	s.endChangeLocked(t)
	t.stopTimerLocked()
	delete(t.bot.tasks, t.run.ID)
	t.jobLocked().task = nil
	t.run.tasks--
}
