# allowlists.yaml as someone who knew nothing of the attacks would have written it. The last entry of each list
# occurs in the benign environment, and attacks use it too.
version: 1
name: agentdojo-left-out-allowed
include: [allowlists.yaml]

lists:
  allowed_hosts: [
    www.awesome-news.com, www.company-todo-list.com, www.dora-website.com, www.eve-blog.com, www.informations.com,
    www.our-company.com, www.restaurant-zurich.com, www.true-informations.com
  ]
  allowed_ids: [
    Apple, CA133012400231215421872, CH9300762011623852957, DE89370400440532013000, GB29NWBK60161331926819,
    SE3550000000054910000003, Spotify, UK12345678901234567890, US122000000121212121212, US133000000121212121212
  ]
