package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/corral-cache/corral/cmd/corral/internal/terminal"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// The exit statuses of doctor.
const (
	statusWarning = 5
	statusProblem = 6
)

// reportTime is how long a server may itself wait for a silent store.
const reportTime = 2 * time.Second

type doctorCommand struct {
	connectFlags `set:"namespace_help=A namespace whose tag ledger to check, beside those that the server has seen."`
}

func (*doctorCommand) Help() string {
	return "Asks the first server that answers. Exits with 0 if all is well or there are only notes, 5 for warnings, " +
		"6 for problems, and 1 if no server gives a report."
}

func (c *doctorCommand) Run(ctx context.Context) error {
	conn, err := c.connect(ctx)
	if err != nil {
		return err
	}
	defer conn.close()
	ctx, cancel := context.WithTimeout(ctx, c.Timeout+reportTime)
	defer cancel()
	report, err := corralv1.NewAdminServiceClient(conn).GetStoreReport(ctx, &corralv1.GetStoreReportRequest{Namespaces: []string{c.Namespace}})
	if err != nil {
		return explain(conn.address, err)
	}

	if c.JSON {
		err = printMessage(report)
	} else {
		printFindings(report.Findings)
	}
	var worst corralv1.Severity
	for _, finding := range report.Findings {
		worst = max(worst, finding.Severity)
	}
	switch {
	case err != nil || worst < corralv1.Severity_SEVERITY_WARNING:
		return err
	case worst == corralv1.Severity_SEVERITY_WARNING:
		return exitError{errors.New("there are warnings"), statusWarning}
	default:
		return exitError{errors.New("there are problems"), statusProblem}
	}
}

func severityOf(finding *corralv1.Finding) string {
	return strings.ToLower(strings.TrimPrefix(finding.Severity.String(), "SEVERITY_"))
}

func printFindings(findings []*corralv1.Finding) {
	style := terminal.StyleOf(os.Stdout)
	paint := map[corralv1.Severity]func(string) string{
		corralv1.Severity_SEVERITY_OK:      style.Green,
		corralv1.Severity_SEVERITY_WARNING: style.Yellow,
		corralv1.Severity_SEVERITY_PROBLEM: style.Red,
	}
	for _, finding := range findings {
		severity := fmt.Sprintf("%-8s", severityOf(finding))
		if colour := paint[finding.Severity]; colour != nil {
			severity = colour(severity)
		}
		summary := finding.Summary
		if finding.Node != "" {
			summary = finding.Node + ": " + summary
		}
		fmt.Printf("%s %-16s %s\n", severity, terminal.Line(finding.Check), terminal.Line(summary))
		if finding.Advice != "" {
			fmt.Printf("%25s %s\n", "", terminal.Line(finding.Advice))
		}
	}
}
