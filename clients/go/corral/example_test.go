package corral_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/corral-cache/corral/clients/go/corral"
)

type Product struct {
	ID   string
	Name string
}

func loadProducts(context.Context, *corral.Item) ([]Product, error) {
	fmt.Println("querying the database")
	return []Product{{ID: "1", Name: "Saddle"}}, nil
}

func Example() {
	address, stop := exampleServer()
	defer stop()
	ctx := context.Background()

	client, err := corral.Connect(address, corral.Options{Namespace: "shop"})
	if err != nil {
		log.Panic(err)
	}
	defer client.Close()

	products := corral.NewCache[[]Product](client, corral.Policy{TTL: 5 * time.Minute, Stale: 10 * time.Minute})
	for range 2 {
		list, err := products.Fetch(ctx, "home:products:v3", loadProducts)
		fmt.Println(list, err)
	}
	// Output:
	// querying the database
	// [{1 Saddle}] <nil>
	// [{1 Saddle}] <nil>
}

func ExampleItem() {
	client, stop := exampleClient()
	defer stop()
	ctx := context.Background()
	products := corral.NewCache[Product](client, corral.Policy{TTL: time.Minute})
	table := map[string]Product{"product:1": {ID: "1", Name: "Saddle"}}

	load := func(_ context.Context, item *corral.Item) (Product, error) {
		product, ok := table[item.Key()]
		if !ok {
			item.SetNotFound()
		}
		item.Tag("catalog")
		return product, nil
	}
	_, err := products.Fetch(ctx, "product:2", load)
	fmt.Println(errors.Is(err, corral.ErrNotFound))

	table["product:2"] = Product{ID: "2", Name: "Bridle"}
	if err := client.InvalidateTags(ctx, "catalog"); err != nil {
		log.Panic(err)
	}
	fmt.Println(products.Fetch(ctx, "product:2", load))
	// Output:
	// true
	// {2 Bridle} <nil>
}

func ExampleCache_FetchResult() {
	client, stop := exampleClient()
	defer stop()
	ctx := context.Background()
	products := corral.NewCache[[]Product](client, corral.Policy{TTL: time.Minute, Stale: time.Hour, Jitter: corral.Off})

	result, err := products.FetchResult(ctx, "home:products:v3", loadProducts)
	fmt.Println(result.Source, result.Age, err)
	fmt.Println(result.CacheControl())
	// Output:
	// querying the database
	// rebuilt 0s <nil>
	// private, max-age=60, stale-while-revalidate=3600, stale-if-error=3600
}

func ExampleCache_FetchMany() {
	client, stop := exampleClient()
	defer stop()
	ctx := context.Background()
	names := corral.NewCache[string](client, corral.Policy{TTL: time.Minute})
	if err := names.Put(ctx, "user:1", "Ada"); err != nil {
		log.Panic(err)
	}

	found, err := names.FetchMany(ctx, []string{"user:1", "user:2", "user:3"},
		func(_ context.Context, items corral.Items) (map[string]string, error) {
			fmt.Println("loading", items.Keys())
			return map[string]string{"user:2": "Grace"}, nil
		})
	fmt.Println(found, err)
	// Output:
	// loading [user:2 user:3]
	// map[user:1:Ada user:2:Grace] <nil>
}

func ExampleCache_PutIfVersion() {
	client, stop := exampleClient()
	defer stop()
	ctx := context.Background()
	counts := corral.NewCache[int](client, corral.Policy{TTL: time.Minute})

	fmt.Println(counts.Increment(ctx, "visits", 5))
	current, _ := counts.Get(ctx, "visits")
	fmt.Println(counts.PutIfVersion(ctx, "visits", 0, current.Version))
	fmt.Println(counts.PutIfVersion(ctx, "visits", 1, current.Version))
	// Output:
	// 5 <nil>
	// true <nil>
	// false <nil>
}

func ExampleClient_Invalidate() {
	client, stop := exampleClient()
	defer stop()
	ctx := context.Background()
	prices := corral.NewCache[int](client, corral.Policy{TTL: time.Minute, Stale: time.Minute})
	if err := prices.Put(ctx, "price:1", 250); err != nil {
		log.Panic(err)
	}

	existed, err := client.Invalidate(ctx, corral.Invalidation{Keys: []string{"price:1"}, Soft: true, Settle: time.Second})
	fmt.Println(existed, err)
	price, _ := prices.Get(ctx, "price:1")
	fmt.Println(price.Value, price.Source)
	// Output:
	// 1 <nil>
	// 250 stale
}

func ExampleWithL1() {
	client, stop := exampleClient()
	defer stop()
	ctx := context.Background()

	flags := corral.NewCache[bool](client, corral.Policy{TTL: time.Hour, StaleIfError: time.Minute},
		corral.WithL1(corral.L1{MaxBytes: 1 << 20, Prefixes: []string{"flag:"}}))
	if err := flags.WaitForL1(ctx); err != nil {
		log.Panic(err)
	}

	load := func(context.Context, *corral.Item) (bool, error) { return true, nil }
	var result corral.Result[bool]
	for i := 0; i < 100_000 && result.Source != corral.SourceL1; i++ {
		result, _ = flags.FetchResult(ctx, "flag:checkout", load)
	}
	fmt.Println(result.Value, result.Source)
	// Output: true l1
}

func ExampleCache_KeepWarm() {
	client, stop := exampleClient()
	defer stop()
	ctx := context.Background()
	rebuilt := make(chan string, 1)
	loadReport := func(_ context.Context, item *corral.Item) (string, error) {
		rebuilt <- item.Key()
		return "all is well", nil
	}

	reports := corral.NewCache[string](client, corral.Policy{TTL: time.Hour},
		corral.WithPool(corral.Pool{Name: "warehouse", Limit: 4}))
	if err := reports.KeepWarm(ctx, "report:daily", loadReport); err != nil {
		log.Panic(err)
	}
	fmt.Println(<-rebuilt)
	// Output: report:daily
}

func ExampleClient_Subscribe() {
	client, stop := exampleClient()
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	copies := map[string]string{"user:1": "Ada"}
	err := client.Subscribe(ctx, []string{"user:"}, func(event corral.Event) {
		if event.Reset {
			clear(copies)
		}
		if !event.TrustUntil.IsZero() {
			fmt.Println(len(copies), "copies may be used")
			cancel()
		}
	})
	fmt.Println(err)
	// Output:
	// 0 copies may be used
	// context canceled
}

// TestOutbox runs this on PostgreSQL.
//
//nolint:errcheck // A rollback has no effect after the commit.
func setPrice(ctx context.Context, db *sql.DB, client *corral.Client, id string, price int) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if _, err := tx.ExecContext(ctx, "UPDATE products SET price = $1 WHERE id = $2", price, id); err != nil {
		return err
	}
	pending, err := client.InvalidateInTx(ctx, corral.PostgresTx(tx), corral.Invalidation{Keys: []string{"price:" + id}})
	if err != nil {
		return err
	}
	if err := tx.Commit(); err != nil {
		return err
	}
	if err := pending.Send(ctx); err != nil {
		log.Print("left to the outbox: ", err)
	}
	return nil
}

func ExampleFetchManyBy() {
	client, stop := exampleClient()
	defer stop()
	ctx := context.Background()
	names := corral.NewCache[string](client, corral.Policy{TTL: time.Minute})

	userKey := func(id int) string { return fmt.Sprint("user:", id) }
	found, err := corral.FetchManyBy(ctx, names, []int{1, 2}, userKey,
		func(_ context.Context, items corral.ItemsBy[int]) (map[int]string, error) {
			fmt.Println("loading", items.IDs())
			return map[int]string{2: "Grace"}, nil
		})
	fmt.Println(found, err)
	// Output:
	// loading [1 2]
	// map[2:Grace] <nil>
}

func loadPrice(_ context.Context, item *corral.Item) (int, error) {
	item.Tag("prices")
	item.SetTTL(time.Minute)
	return 120, nil
}

func ExampleCache_Fetch_parts() {
	client, stop := exampleClient()
	defer stop()
	ctx := context.Background()
	prices := corral.NewCache[int](client, corral.Policy{TTL: time.Hour})
	pages := corral.NewCache[string](client, corral.Policy{TTL: time.Hour})

	page, err := pages.FetchResult(ctx, "page:saddle", func(ctx context.Context, _ *corral.Item) (string, error) {
		price, err := prices.Fetch(ctx, "price:saddle", loadPrice)
		return fmt.Sprint("A saddle for ", price), err
	})
	fmt.Println(page.Value, page.Tags(), err)
	// Output: A saddle for 120 [prices] <nil>
}

func ExampleRunLoader() {
	ctx := context.Background()

	loaded, err := corral.RunLoader(ctx, corral.Policy{TTL: time.Hour, Stale: time.Hour}, "price:saddle", loadPrice)
	fmt.Println(loaded.Value, loaded.Tags, loaded.TTL, loaded.Stale, err)
	// Output: 120 [prices] 1m0s 1h0m0s <nil>
}
