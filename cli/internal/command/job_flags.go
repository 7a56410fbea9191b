package command

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/jobs/bigquery"
)

const (
	localRunner    = "local"
	prismRunner    = "prism"
	dataflowRunner = "dataflow"

	rateUsage = "`RATE` a second: rows, such as 5000, or bytes, such as 200MB"
)

func (r *jobRun) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.IntVar(&r.task.Workers, "workers", job.DefaultWorkers, "work on `N` shards at once in this process")
	flags.IntVar(&r.task.BatchRows, "batch-rows", job.DefaultBatchRows, "put at most `N` rows in a batch")
	r.batchBytes = job.DefaultBatchBytes
	flags.Var(&r.batchBytes, "batch-bytes", "put at most `SIZE` in a batch")
	flags.Var((*rateFlag)(&r.task.Rate), "rate", "over all its processes, the job reads at most "+rateUsage)
	flags.Var(&r.sla, "sla",
		"alert if the job will not end by `WHEN`: a duration from its first start, or a time such as 2030-01-31T06:00:00Z")
	addDryRun(cmd, &r.task.DryRun)
	r.a.addTimeout(cmd)
}

func (r *jobRun) addKeyFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&r.keysFile, "keys-file", "", "visit only the row keys in `FILE`, one a line; - is stdin")
	flags.StringVar(&r.keysEncoding, "keys-encoding", string(jobs.Text), "`ENCODING` of --keys-file: text, hex or base64")
	r.addQueryFlags(cmd)
	cmd.MarkFlagsMutuallyExclusive("keys-file", "keys-query")
	completeWith(cmd, "keys-encoding", string(jobs.Text), string(jobs.Hex), string(jobs.Base64))
}

func (r *jobRun) addQueryFlags(cmd *cobra.Command) {
	flags, query := cmd.Flags(), &r.task.Query
	flags.StringVar(&query.SQL, "keys-query", "",
		"visit only the row keys that BigQuery returns for `SQL`; with @tenant it runs once for each tenant")
	flags.StringVar(&query.Project, "keys-project", "",
		"`PROJECT` that runs --keys-query and pays for it (default: the source's)")
	flags.StringVar(&query.Location, "keys-location", "", "`LOCATION` of the data of --keys-query, such as europe-west1")
	r.maxBilled = bigquery.DefaultMaxBytesBilled
	flags.Var(&r.maxBilled, "keys-max-bytes", "refuse a query that would bill more than `SIZE`")
	flags.StringVar(&query.Dataset, "keys-dataset", "",
		"keep the result of --keys-query in `DATASET` or PROJECT.DATASET (default: btmigrate_keys_LOCATION)")
	flags.StringVar(&query.Endpoint, "keys-endpoint", "",
		"`URL` of a test server that stands in for BigQuery; no credentials are sent")
	flags.BoolVar(&r.task.KeysArePrefixes, "key-prefixes", false,
		"take each listed key for a prefix, such as one for each user")
}

func (r *jobRun) addRunnerFlags(cmd *cobra.Command) {
	flags, on := cmd.Flags(), &r.cluster
	flags.StringVar(&r.runner, "runner", localRunner,
		"`WHERE` the workers run: local, or through Apache Beam on prism or dataflow")
	flags.IntVar(&on.MaxWorkers, "max-workers", 2, "start `N` Beam workers, each with its own --workers")
	flags.StringVar(&on.Project, "project", "", "Dataflow: the `PROJECT` to run in (default: the source's)")
	flags.StringVar(&on.Region, "region", "", "Dataflow: the `REGION` to run in")
	flags.StringVar(&on.Staging, "staging", "", "Dataflow: a gs:// `FOLDER` for the worker binary and the pipeline")
	flags.StringVar(&on.WorkerBinary, "worker-binary", "",
		"Dataflow: `FILE` of this migratectl built for Linux (default: this program)")
	flags.StringVar(&on.MachineType, "machine-type", "", "Dataflow: the workers' machine `TYPE`")
	flags.StringVar(&on.ServiceAccount, "service-account", "", "Dataflow: the `EMAIL` of the account that workers run as")
	flags.StringVar(&on.Subnetwork, "subnetwork", "", "Dataflow: the `URL` of the workers' subnetwork")
	flags.StringVar(&on.Image, "worker-image", "",
		"Dataflow: the Beam Go container `IMAGE` (default: Google's for this Beam version)")
	flags.BoolVar(&on.PrivateIPs, "private-ips", false, "Dataflow: give workers no public address")
	completeWith(cmd, "runner", localRunner, prismRunner, dataflowRunner)
}

// checkFlags refuses a flag that would be ignored. An empty value is refused too, as it is what an
// unset variable in a script leaves, and would turn a short job into a scan of everything.
func (r *jobRun) checkFlags(cmd *cobra.Command) error {
	given := cmd.Flags().Changed
	only := func(ok bool, with string, flags ...string) error {
		for _, flag := range flags {
			if !ok && given(flag) {
				return usagef("--%s %s", flag, with)
			}
		}
		return nil
	}
	t, dataflow := r.task, r.runner == dataflowRunner
	return cmp.Or(
		only(r.runner == localRunner || r.runner == prismRunner || dataflow, "must be local, prism or dataflow", "runner"),
		only(t.Workers > 0, "must be at least 1", "workers"),
		only(t.BatchRows > 0, "must be at least 1", "batch-rows"),
		only(r.cluster.MaxWorkers > 0, "must be at least 1", "max-workers"),
		only(t.Sample > 0 && t.Sample <= 1, "must be above 0 and at most 1 (0.01 is 1%)", "sample"),
		only(r.keysFile != "", "is empty", "keys-file"),
		only(strings.TrimSpace(t.Query.SQL) != "", "is empty", "keys-query"),
		only(r.out != "" && r.out != "-", "needs the name of a file", "out"),
		only(given("keys-file"), "needs --keys-file", "keys-encoding"),
		only(given("keys-query"), "needs --keys-query",
			"keys-project", "keys-location", "keys-dataset", "keys-max-bytes", "keys-endpoint"),
		only(given("keys-file") || given("keys-query"), "needs --keys-file or --keys-query", "key-prefixes"),
		only(r.runner != localRunner, "needs --runner prism or dataflow; use --workers for this process", "max-workers"),
		only(dataflow, "needs --runner dataflow", "project", "region", "staging", "worker-binary",
			"machine-type", "service-account", "subnetwork", "worker-image", "private-ips"),
		only(!dataflow, "does not go with --runner dataflow, whose workers cannot reach this machine's files",
			"keys-file", "out"),
	)
}

// sizeFlag is a positive number of bytes.
type sizeFlag int64

func (s *sizeFlag) Type() string { return "size" }
func (s *sizeFlag) String() string {
	return strings.Replace(humanize.IBytes(uint64(max(*s, 0))), ".0 ", "", 1)
}

func (s *sizeFlag) Set(value string) error {
	var n config.Bytes
	if err := n.UnmarshalText([]byte(value)); err != nil {
		return err
	}
	if n <= 0 {
		return errors.New("want a size above zero")
	}
	*s = sizeFlag(n)
	return nil
}

// rateFlag is rows or bytes a second. Given twice, it can bound both.
type rateFlag jobs.Rate

func (r *rateFlag) Type() string { return "rate" }

func (r *rateFlag) String() string {
	var parts []string
	if r.Rows > 0 {
		parts = append(parts, humanize.Commaf(r.Rows)+" rows/s")
	}
	if r.Bytes > 0 {
		parts = append(parts, size(r.Bytes)+"/s")
	}
	return strings.Join(parts, " and ")
}

// Set wants a capital B for bytes, as "5k" could be rows and "200Mb" bits.
func (r *rateFlag) Set(value string) error {
	value = strings.TrimSuffix(strings.TrimSpace(value), "/s")
	var bytes sizeFlag
	if strings.HasSuffix(value, "B") && bytes.Set(value) == nil {
		r.Bytes = float64(bytes)
		return nil
	}
	rows, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(value, "rows")), 64)
	if err != nil || !(rows > 0) || math.IsInf(rows, 0) {
		return fmt.Errorf("want rows a second such as 5000, or bytes such as 200MB, above zero")
	}
	r.Rows = rows
	return nil
}

// size returns a number of bytes rounded for people to read.
func size[N int64 | float64](bytes N) string { return config.Bytes(bytes).String() }
