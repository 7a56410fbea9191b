// Package bq has moved to jobs/bigquery.
package bq

import "github.com/btmigrate/btmigrate/jobs/bigquery"

// Options is [bigquery.Options].
type Options = bigquery.Options

// Tenants is [bigquery.Tenants].
var Tenants = bigquery.Tenants
