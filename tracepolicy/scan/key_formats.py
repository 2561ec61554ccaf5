"""This table holds the formats of the keys that a prefix or a marker of their own gives away.

It follows the default rules of gitleaks 8 (config/gitleaks.toml), and adds services that agents use and that those
rules lack. A name is part of the tokens in a store, so it stays. Python and Polars both read the patterns.
"""

_ALNUM = "[A-Za-z0-9]"
_HEX = "[0-9a-fA-F]"
_BASE64 = "[A-Za-z0-9+/]"
URL_SAFE = "[A-Za-z0-9_-]"

KEY_FORMATS = {
    "AWS access key": r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}",
    "AWS Bedrock key": rf"(?:ABSK|bedrock-api-key-){_BASE64}{{100,}}=*",
    "GitHub token": rf"gh[pousr]_{_ALNUM}{{36,}}|github_pat_[A-Za-z0-9_]{{40,}}",
    "GitLab token": rf"(?:gl(?:pat|dt|rt|ptt|cbt|ft|ffct|imt|agent|oas|soat)-|GR1348941){URL_SAFE}{{20,}}",
    "Slack token": r"xox[abcdeprs]-[A-Za-z0-9-]{10,}|xapp-[0-9]-[A-Za-z0-9-]{20,}",
    "Stripe key": rf"[sr]k_(?:live|test|prod)_{_ALNUM}{{16,}}|whsec_{_BASE64}{{24,}}",
    "Google key": rf"AIza{URL_SAFE}{{35}}|ya29\.{URL_SAFE}{{30,}}|GOCSPX-{URL_SAFE}{{28}}",
    "registry token": rf"npm_{_ALNUM}{{36}}|(?:hf|api_org)_{_ALNUM}{{34,}}|pypi-AgE{URL_SAFE}{{50,}}"
    rf"|rubygems_{_HEX}{{48}}|dckr_[op]at_{URL_SAFE}{{27,}}|CLOJARS_{_ALNUM}{{60}}|AKCp{_ALNUM}{{69}}",
    "SendGrid key": rf"SG\.{URL_SAFE}{{22}}\.{URL_SAFE}{{43}}",
    "age secret key": r"AGE-SECRET-KEY-1[A-Z0-9]{58}",
    "Airtable token": rf"pat{_ALNUM}{{14}}\.{_HEX}{{64}}",
    "Alibaba Cloud key": rf"LTAI{_ALNUM}{{20}}",
    "Atlassian token": r"ATATT3[A-Za-z0-9_=-]{100,}",
    "Azure client secret": r"[A-Za-z0-9_~.]{3}[0-9]Q~[A-Za-z0-9_~.-]{31,34}",
    "Brevo key": rf"xkeysib-{_HEX}{{64}}-{_ALNUM}{{16}}",
    "Databricks token": rf"dapi{_HEX}{{32}}",
    "DigitalOcean token": rf"do[opr]_v1_{_HEX}{{64}}",
    "Discord token": rf"[MNO]{_ALNUM}{{23,27}}\.{URL_SAFE}{{6}}\.{URL_SAFE}{{27,38}}",
    "Doppler token": rf"dp\.(?:pt|ct|sa|st(?:\.[a-z0-9_-]{{2,35}})?)\.{_ALNUM}{{40,44}}",
    "Dynatrace token": rf"dt0c01\.{_ALNUM}{{24}}\.{_ALNUM}{{64}}",
    "E2B key": r"e2b_[0-9a-f]{40}",
    "Figma token": rf"figd_{URL_SAFE}{{40,}}",
    "Firecrawl key": r"fc-[0-9a-f]{32}",
    "Fly.io token": rf"fo1_{URL_SAFE}{{43}}|fm(?:1[ar]|2)_{_BASE64}{{100,}}=*",
    "Grafana token": rf"glc_{_BASE64}{{32,}}=*|glsa_{_ALNUM}{{32}}_{_HEX}{{8}}",
    "HashiCorp token": rf"hv[sb]\.{URL_SAFE}{{24,}}|{_ALNUM}{{14}}\.atlasv1\.{URL_SAFE}{{60,}}",
    "Heroku key": rf"HRKU-{URL_SAFE}{{36,}}",
    "LangSmith key": rf"lsv2_(?:pt|sk)_{_HEX}{{32}}_{_HEX}{{10}}",
    "Linear key": rf"lin_(?:api|oauth)_{_ALNUM}{{40,}}",
    "Mailchimp key": r"[0-9a-f]{32}-us[0-9]{1,2}",
    "Netlify token": rf"nf[pcoub]_{_ALNUM}{{36}}",
    "New Relic key": rf"NRAK-{_ALNUM}{{27}}|NRII-{URL_SAFE}{{32}}",
    "Notion token": rf"ntn_{_ALNUM}{{46}}|secret_{_ALNUM}{{43}}",
    "OpenShift token": rf"sha256~{URL_SAFE}{{43}}",
    "password manager key": rf"ops_eyJ{_BASE64}{{100,}}=*|A3-[A-Z0-9]{{6}}-[A-Z0-9-]{{11,12}}(?:-[A-Z0-9]{{5}}){{3}}",
    "Pinecone key": rf"pcsk_{_ALNUM}{{5,6}}_{_ALNUM}{{50,}}",
    "PlanetScale token": rf"pscale_(?:tkn|pw|oauth)_{URL_SAFE}{{32,}}",
    "Postman key": rf"PMAK-{_HEX}{{24}}-{_HEX}{{34}}",
    "Prefect key": rf"pn[ub]_{_ALNUM}{{36}}",
    "Pulumi token": rf"pul-{_HEX}{{40}}",
    "Resend key": rf"re_{_ALNUM}{{8}}_{_ALNUM}{{24}}",
    "Sentry token": rf"sntryu_{_HEX}{{64}}|sntrys_[A-Za-z0-9+/=_]{{60,}}",
    "Shopify token": rf"shp(?:at|ca|pa|ss)_{_HEX}{{32}}",
    "Sonar token": rf"sq[upa]_{_HEX}{{40}}",
    "Sourcegraph token": rf"sgp_(?:{_HEX}{{16}}_|local_)?{_HEX}{{40}}",
    "Square token": rf"sq0(?:atp|csp)-{URL_SAFE}{{22,}}",
    "Supabase key": rf"sb_secret_{URL_SAFE}{{20,}}|sbp_{_ALNUM}{{40}}",
    "Tailscale key": rf"tskey-[a-z]{{3,8}}-{_ALNUM}{{8,20}}-{_ALNUM}{{20,}}",
    "Tavily key": rf"tvly-(?:dev-|prod-)?{_ALNUM}{{32,}}",
    "Twilio key": r"SK[0-9a-f]{32}",
    "Vercel token": rf"vc[pikar]_{_ALNUM}{{40,}}",
}
# OpenAI, Anthropic and many others use `sk-`. The rest are xAI, Groq, Perplexity, Replicate, NVIDIA and Cerebras.
MODEL_PROVIDER_KEY = (
    rf"sk-{URL_SAFE}{{20,}}|(?:xai-|gsk_|pplx-|csk-){_ALNUM}{{40,}}|r8_{_ALNUM}{{37}}|nvapi-{URL_SAFE}{{60,}}"
)
TELEGRAM_TOKEN = rf"[0-9]{{8,12}}:AA{URL_SAFE}{{32,33}}"
# A format that begins with any letter would make the search of a column ten times slower. That looks for these instead.
MARKERS = {
    "Azure client secret": r"[0-9]Q~",
    "Discord token": rf"\.{URL_SAFE}{{6}}\.{URL_SAFE}{{16}}",
    "HashiCorp token": r"hv[sb]\.|\.atlasv1\.",
    "Mailchimp key": r"[0-9a-f]-us[0-9]",
}
